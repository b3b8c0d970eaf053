add_executable(shm_link_tests station.cpp ring_test.cpp bulk_copy_test.cpp frames_test.cpp
                              trouble_test.cpp direct_copy_test.cpp)
target_link_libraries(shm_link_tests PRIVATE trunkline_shm GTest::gtest_main)
add_test(NAME shm.link COMMAND shm_link_tests)
set_tests_properties(shm.link PROPERTIES TIMEOUT 300)
