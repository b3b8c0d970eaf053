add_executable(compatibility_tests source_test.cpp)
target_link_libraries(compatibility_tests PRIVATE trunkline GTest::gtest_main)
add_test(NAME compatibility.source COMMAND compatibility_tests)
set_tests_properties(compatibility.source PROPERTIES TIMEOUT 60 ENVIRONMENT TRUNKLINE_LINKS=shm)

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

function(add_release_test name program)
    add_test(NAME compatibility.${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
    set_tests_properties(compatibility.${name} PROPERTIES
        TIMEOUT 120 ENVIRONMENT TEST_SUBJECT=$<TARGET_FILE:${program}> ${ARGN})
endfunction()

if(TARGET trunkline_tool)
    add_release_test(files trunkline_tool)
endif()

# abidiff reads types from debug information, which the library lacks. This twin has it for api/ alone.
if(NOT TRUNKLINE_SANITIZE)
    pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix)
    add_library(trunkline_described SHARED)
    foreach(property SOURCES INCLUDE_DIRECTORIES COMPILE_DEFINITIONS LINK_LIBRARIES LINK_OPTIONS LINK_DEPENDS
                     CXX_VISIBILITY_PRESET VISIBILITY_INLINES_HIDDEN SOVERSION)
        get_target_property(value trunkline ${property})
        if(NOT value STREQUAL value-NOTFOUND)
            set_property(TARGET trunkline_described PROPERTY ${property} ${value})
        endif()
    endforeach()
    target_compile_options(trunkline_described PRIVATE -g)
    set_target_properties(trunkline_described PROPERTIES
        OUTPUT_NAME trunkline LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_release_test(abi trunkline_described LABELS release-only)
endif()
