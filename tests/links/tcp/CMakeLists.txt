add_executable(tcp_test fallback_test.cpp interface_choice_test.cpp link_test.cpp strangers_test.cpp)
target_link_libraries(tcp_test PRIVATE test_support trunkline_tcp GTest::gtest_main)
set_target_properties(tcp_test PROPERTIES UNITY_BUILD ON)

add_test(NAME tcp.interfaces COMMAND tcp_test --gtest_filter=TcpInterfaces.*)
add_test(NAME tcp.link COMMAND tcp_test --gtest_filter=TcpLink.*:Over/TcpDeath.*)
add_test(NAME tcp.fallback COMMAND tcp_test --gtest_filter=TcpFallback.*)
add_test(NAME tcp.strangers COMMAND tcp_test --gtest_filter=TcpStrangers.*)
add_test(NAME tcp.long COMMAND tcp_test --gtest_filter=LongTcp*)
set_tests_properties(tcp.interfaces tcp.link tcp.fallback tcp.strangers tcp.long PROPERTIES
    TIMEOUT 900 FAIL_REGULAR_EXPRESSION "Running 0 tests")
set_tests_properties(tcp.long PROPERTIES LABELS full)
# They count every stranger, and another test's rank may still be calling a dead peer that had the same port.
set_tests_properties(tcp.strangers tcp.long PROPERTIES RUN_SERIAL ON)
