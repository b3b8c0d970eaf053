find_package(GTest REQUIRED)

# Test code gains nothing from the optimiser, and builds several times faster without it.
add_compile_options(-O0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt core/*/CMakeLists.txt links/*/CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
