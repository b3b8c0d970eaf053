add_library(test_support STATIC member.cpp job.cpp processes.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
# The adapter comes first, so that its verbs win over libibverbs'.
target_link_libraries(test_support PUBLIC trunkline_softdev trunkline GTest::gtest)
target_link_options(test_support INTERFACE LINKER:--no-as-needed)
