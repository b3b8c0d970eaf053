add_library(test_jobs OBJECT member.cpp job.cpp processes.cpp)
target_include_directories(test_jobs PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(test_jobs PRIVATE trunkline_softdev trunkline GTest::gtest)

# The same jobs on a kernel's device, for the rig.
add_library(rig_support STATIC $<TARGET_OBJECTS:test_jobs> real_device.cpp)
target_include_directories(rig_support PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${PROJECT_SOURCE_DIR}/softdev/include)
target_link_libraries(rig_support PUBLIC trunkline GTest::gtest)

add_library(test_support STATIC $<TARGET_OBJECTS:test_jobs>)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
# The adapter comes first, so that its verbs win over libibverbs'.
target_link_libraries(test_support PUBLIC trunkline_softdev trunkline GTest::gtest)
target_link_options(test_support INTERFACE LINKER:--no-as-needed)

add_executable(child_process_tests child_process_test.cpp)
target_include_directories(child_process_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(child_process_tests PRIVATE GTest::gtest_main)
add_test(NAME support.child_process COMMAND child_process_tests)
set_tests_properties(support.child_process PROPERTIES TIMEOUT 300)
