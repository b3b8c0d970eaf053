cmake_minimum_required(VERSION 3.20)
project(Trunkline VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A transport for HPC jobs over InfiniBand XRC and shared receive queues")

include(GNUInstallDirs)
include(cmake/BuildOptions.cmake)

# In the order of the layers, lowest first.
foreach(folder os core shm verbs srq xrc api softdev mpi-shim tools/conformance tools examples bench)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
        add_subdirectory(${folder})
    endif()
endforeach()

include(cmake/Packages.cmake)

if(TRUNKLINE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
