add_executable(verbs_test port_choice_test.cpp memory_monitor_test.cpp device_test.cpp)
target_link_libraries(verbs_test PRIVATE trunkline_verbs GTest::gmock GTest::gtest_main)

add_test(NAME verbs.without_a_device COMMAND verbs_test --gtest_filter=-*Device.*)
set_tests_properties(verbs.without_a_device PROPERTIES TIMEOUT 120)
