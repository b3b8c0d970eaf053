# bench/compare builds its own program. These need the build tree, and are not installed.
if(NOT TRUNKLINE_TESTS OR TRUNKLINE_SANITIZE)
    return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(protocol_costs protocol_costs.cpp)
target_link_libraries(protocol_costs PRIVATE trunkline)

add_executable(shared_accesses shared_accesses.cpp)
target_link_libraries(shared_accesses PRIVATE trunkline)

add_executable(linear_time linear_time.cpp lost_peers.cpp)
target_link_libraries(linear_time PRIVATE trunkline trunkline_core)

find_package(benchmark QUIET)
if(benchmark_FOUND)
    add_executable(trunkline_bench core_bench.cpp endpoint_bench.cpp registration_bench.cpp)
    target_link_libraries(trunkline_bench PRIVATE trunkline trunkline_verbs benchmark::benchmark_main)
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
    foreach(program mpi_first_contact mpi_network mpi_turns)
        add_executable(${program} ${program}.c)
        target_link_libraries(${program} PRIVATE MPI::MPI_C)
    endforeach()
    file(GLOB patterns CONFIGURE_DEPENDS patterns/*.c)
    add_executable(mpi_patterns ${patterns})
    target_link_libraries(mpi_patterns PRIVATE MPI::MPI_C)
    add_library(mpi_time OBJECT mpi_time.c)
    target_link_libraries(mpi_time PRIVATE MPI::MPI_C)
    target_sources(mpi_network PRIVATE network_buffers.c)
    target_link_libraries(mpi_network PRIVATE ${CMAKE_DL_LIBS})
endif()

# Instruction counts are recorded for each of these.
file(WRITE ${PROJECT_BINARY_DIR}/bench/toolchain
     "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_BUILD_TYPE}\n")
