# Open MPI's PML, BTL and osc component, and the shim library that holds what they share.

option(TRUNKLINE_PLUGINS "Build the Open MPI plugins, if there is an Open MPI for them" ON)
if(NOT TARGET trunkline OR NOT TRUNKLINE_PLUGINS)
    return()
endif()
include(FindOpenMpi.cmake)
if(open_mpi_problem AND TRUNKLINE_OPEN_MPI)
    message(FATAL_ERROR "Cannot build the Open MPI plugins: " ${open_mpi_problem})
elseif(open_mpi_problem)
    message(STATUS "Leaving out the Open MPI plugins: " ${open_mpi_problem})
    return()
endif()
message(STATUS "Building the plugins for Open MPI ${open_mpi_series}: ${open_mpi_compiler}")

# Builds the sources of `folder` into `destination`. Each part finds the others relative to itself.
function(add_shim_part name kind folder destination rpath)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    add_library(${name} ${kind} ${sources})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(${name} PRIVATE trunkline trunkline_open_mpi)
    target_compile_definitions(${name} PRIVATE TL_MPI_MAJOR=${PROJECT_VERSION_MAJOR}
                               TL_MPI_MINOR=${PROJECT_VERSION_MINOR} TL_MPI_PATCH=${PROJECT_VERSION_PATCH})
    target_compile_options(${name} PRIVATE -fno-plt)
    # Open MPI's inline functions use fences, which GCC's thread sanitizer warns that it cannot follow.
    if(TRUNKLINE_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
        target_compile_options(${name} PRIVATE -Wno-tsan)
    endif()
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
    set_target_properties(${name} PROPERTIES
        C_VISIBILITY_PRESET hidden
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${destination}
        BUILD_RPATH_USE_ORIGIN ON
        INSTALL_RPATH "${rpath}")
    install(TARGETS ${name} LIBRARY DESTINATION ${destination})
endfunction()

add_shim_part(trunkline_mpi SHARED . ${TRUNKLINE_PRIVATE_DIR} "$ORIGIN/..")
# Open MPI keeps the addresses of both plugins' parameters, even after it has unloaded the one that it used.
target_link_options(trunkline_mpi PRIVATE LINKER:-z,nodelete)

foreach(framework pml btl osc)
    set(plugin mca_${framework}_trunkline)
    add_shim_part(${plugin} MODULE ${framework} ${TRUNKLINE_PRIVATE_DIR}/openmpi "$ORIGIN/..;$ORIGIN/../..")
    target_link_libraries(${plugin} PRIVATE trunkline_mpi)
    set_target_properties(${plugin} PROPERTIES PREFIX "")
endforeach()
# A thread that ends gives its free requests back, whenever that is.
target_link_options(mca_pml_trunkline PRIVATE LINKER:-z,nodelete)
add_dependencies(mca_btl_trunkline mca_osc_trunkline)
