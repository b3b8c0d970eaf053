add_executable(ud_test protocol_test.cpp simulation.cpp link_test.cpp)
target_link_libraries(ud_test PRIVATE test_support trunkline_ud GTest::gtest_main)

add_test(NAME ud.protocol COMMAND ud_test --gtest_filter=Ud.*)
add_test(NAME ud.link COMMAND ud_test --gtest_filter=UdLink.*)
set_tests_properties(ud.protocol ud.link PROPERTIES TIMEOUT 900)
set_tests_properties(ud.protocol PROPERTIES LABELS long-sanitized)
