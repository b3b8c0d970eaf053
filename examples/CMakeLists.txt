set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
    add_executable(mpi_all_to_all mpi_all_to_all.c)
    target_link_libraries(mpi_all_to_all PRIVATE MPI::MPI_C)
endif()
