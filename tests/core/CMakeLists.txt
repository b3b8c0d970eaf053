add_executable(core_tests base/reentrancy_test.cpp base/settings_file_test.cpp base/settings_test.cpp
                          engine/biased_lock_test.cpp engine/service_thread_test.cpp
                          peers/recent_incarnations_test.cpp protocol/copy_choice_test.cpp
                          protocol/deadlock_test.cpp protocol/isolation_test.cpp protocol/layout_test.cpp
                          protocol/matching_test.cpp protocol/pipelining_test.cpp protocol/protocol_test.cpp)
target_compile_definitions(core_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(core_tests PRIVATE trunkline_core rapidcheck GTest::gtest_main)
add_test(NAME core COMMAND core_tests --gtest_filter=-BiasedLock.*)
set_tests_properties(core PROPERTIES TIMEOUT 300 ENVIRONMENT "RC_PARAMS=seed=1 max_success=40 noshrink=1")
add_test(NAME core.threads COMMAND core_tests --gtest_filter=BiasedLock.*)
set_tests_properties(core.threads PROPERTIES TIMEOUT 300 LABELS threads FAIL_REGULAR_EXPRESSION "Running 0 tests")
