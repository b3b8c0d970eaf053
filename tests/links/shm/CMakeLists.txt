add_executable(shm_link_tests station.cpp ring_test.cpp bulk_copy_test.cpp frames_test.cpp
                              trouble_test.cpp isolation_test.cpp direct_copy_test.cpp local_socket_test.cpp)
target_link_libraries(shm_link_tests PRIVATE trunkline_shm GTest::gmock GTest::gtest_main)
add_test(NAME shm.link COMMAND shm_link_tests --gtest_filter=-Isolation.*)
set_tests_properties(shm.link PROPERTIES TIMEOUT 300)
add_test(NAME shm.isolation COMMAND shm_link_tests --gtest_filter=Isolation.*)
set_tests_properties(shm.isolation PROPERTIES TIMEOUT 300 LABELS long-sanitized
    FAIL_REGULAR_EXPRESSION "Running 0 tests")

add_executable(shm_host_tests host_test.cpp)
target_include_directories(shm_host_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(shm_host_tests PRIVATE trunkline GTest::gtest_main)
add_test(NAME shm.host COMMAND shm_host_tests)
set_tests_properties(shm.host PROPERTIES TIMEOUT 600)
