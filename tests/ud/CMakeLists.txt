add_executable(ud_protocol_test protocol_test.cpp simulation.cpp)
target_link_libraries(ud_protocol_test PRIVATE trunkline_srq GTest::gtest_main)

add_test(NAME ud.protocol COMMAND ud_protocol_test)
set_tests_properties(ud.protocol PROPERTIES TIMEOUT 300)
