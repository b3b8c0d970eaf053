if(NOT TARGET trunkline_fi)
    return()
endif()
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ofi_tests ${sources})
target_include_directories(ofi_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ofi_tests PRIVATE PkgConfig::libfabric GTest::gtest_main)
add_dependencies(ofi_tests trunkline_fi trunkline_softdev_run)

set(provider FI_PROVIDER_PATH=$<TARGET_FILE_DIR:trunkline_fi> FI_PROVIDER=trunkline)
add_test(NAME ofi.calls.shm COMMAND ofi_tests --gtest_filter=-Waiting.*)
add_test(NAME ofi.calls.waiting COMMAND ofi_tests --gtest_filter=Waiting.*)
add_test(NAME ofi.calls.rc COMMAND trunkline_softdev_run $<TARGET_FILE:ofi_tests>)
add_test(NAME ofi.calls.tcp COMMAND ofi_tests)
foreach(link shm rc tcp)
    set_tests_properties(ofi.calls.${link} PROPERTIES ENVIRONMENT "${provider};TRUNKLINE_LINKS=${link}" TIMEOUT 300)
endforeach()
set_tests_properties(ofi.calls.waiting PROPERTIES ENVIRONMENT "${provider};TRUNKLINE_LINKS=shm" TIMEOUT 300
                                                  LABELS threads FAIL_REGULAR_EXPRESSION "Running 0 tests")
# The preloaded adapter would come before a sanitizer's runtime.
set_tests_properties(ofi.calls.rc PROPERTIES LABELS release-only)

if(NOT TARGET trunkline_tool)
    return()
endif()

# add_client_test(NAME LABELS DRIVER argument...)
function(add_client_test name labels driver)
    add_test(NAME ofi.${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${driver} ${ARGN})
    set(paths PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/outside TEST_COMMAND=$<TARGET_FILE:trunkline_tool>)
    set_tests_properties(ofi.${name} PROPERTIES
        ENVIRONMENT "${provider};${paths}" LABELS "outside;${labels}" SKIP_RETURN_CODE 77 TIMEOUT 7200 PROCESSORS 2)
endfunction()

add_client_test(pingpong "" run_pairs.py pingpong)
add_client_test(fabtests full run_pairs.py fabtests)
foreach(link shm xrc rc ud tcp)
    add_client_test(mpich.pt2pt.${link} full run_mpis.py pt2pt --link ${link})
endforeach()
add_client_test(mpich.coll full run_mpis.py coll --link xrc)
# Seven of these send millions of messages, which take minutes through the software adapter.
add_client_test(mpich.rma full run_mpis.py rma --link shm)
foreach(check queue_pairs mvapich open_mpi)
    add_client_test(${check} full run_mpis.py ${check} --link xrc)
endforeach()
