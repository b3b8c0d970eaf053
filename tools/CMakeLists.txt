find_package(CLI11 QUIET)
find_package(fmt QUIET)
find_package(nlohmann_json QUIET)
pkg_check_modules(xxHash QUIET IMPORTED_TARGET libxxhash)
foreach(dependency CLI11 fmt nlohmann_json xxHash)
    if(NOT ${dependency}_FOUND)
        message(STATUS "Not building the trunkline command: ${dependency} was not found")
        return()
    endif()
endforeach()

# What the command shares with the study's worker.
add_library(trunkline_tool_support STATIC
    input_file.cpp process.cpp text.cpp job/participant.cpp job/route.cpp job/test_data.cpp
    ${PROJECT_SOURCE_DIR}/api/site_settings.cpp)
target_compile_definitions(trunkline_tool_support PRIVATE ${TRUNKLINE_SITE_DEFINITIONS})
target_link_libraries(trunkline_tool_support
    PUBLIC trunkline trunkline_core fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(trunkline_tool
    command_line.cpp
    env_command.cpp
    info_command.cpp
    installation.cpp
    main.cpp
    mpiexec_command.cpp
    mpirun_command.cpp
    mpirun_line.cpp
    plugin_selection.cpp
    soft_nodes.cpp
    softdev_command.cpp
)
target_include_directories(trunkline_tool PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(trunkline_tool PRIVATE trunkline_tool_support trunkline_verbs CLI11::CLI11)

# The commands that run a job. selftest also talks to the launcher itself, which the library does not export.
file(GLOB job_sources CONFIGURE_DEPENDS selftest/*.cpp copy/*.cpp perf/*.cpp stats/*.cpp)
target_sources(trunkline_tool PRIVATE job/channel.cpp job/children.cpp job/meeting.cpp ${job_sources}
               ${PROJECT_SOURCE_DIR}/api/launcher.cpp)
pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix)
target_link_libraries(trunkline_tool PRIVATE trunkline_conformance PkgConfig::pmix PkgConfig::xxHash)

file(RELATIVE_PATH libraries_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(trunkline_tool PROPERTIES OUTPUT_NAME trunkline INSTALL_RPATH "$ORIGIN/${libraries_from_bin}")
target_compile_definitions(trunkline_tool PRIVATE
    TRUNKLINE_PRIVATE_FROM_BIN="${libraries_from_bin}/trunkline"
    TRUNKLINE_TOOL_VERSION="${PROJECT_VERSION}"
)
if(TARGET trunkline_open_mpi)
    get_target_property(open_mpi_series trunkline_open_mpi SERIES)
endif()
set_source_files_properties(plugin_selection.cpp PROPERTIES
    COMPILE_DEFINITIONS TRUNKLINE_OPEN_MPI_SERIES="${open_mpi_series}")

# Parsing arguments needs no speed, and optimising CLI11 would triple the time that it takes to build.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
# Nor do these, which use JSON.
set_source_files_properties(job/route.cpp perf/printer.cpp selftest/findings.cpp stats/job_counters.cpp
                            stats/summary_json.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_subdirectory(study)

configure_file(soft-node-agent ${PROJECT_BINARY_DIR}/${TRUNKLINE_PRIVATE_DIR}/soft-node-agent COPYONLY)
install(TARGETS trunkline_tool)
install(PROGRAMS soft-node-agent DESTINATION ${TRUNKLINE_PRIVATE_DIR})
