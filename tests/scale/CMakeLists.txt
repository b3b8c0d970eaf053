add_executable(million_test million_test.cpp)
target_link_libraries(million_test PRIVATE test_support GTest::gtest_main)
add_test(NAME scale.million COMMAND million_test)
set_tests_properties(scale.million PROPERTIES TIMEOUT 60 LABELS release-only)

if(NOT TARGET trunkline_tool)
    return()
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

function(add_scale_test name labels)
    add_test(NAME scale.${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_scale.py
             $<TARGET_FILE:trunkline_tool> ${ARGN})
    set_tests_properties(scale.${name} PROPERTIES TIMEOUT 3600 LABELS "release-only;${labels}")
endfunction()

set(defaults --ranks-per-node 64 --links mix --qp-budgets 256)
add_scale_test(small "" --nodes 8 --ranks-per-node 16 --links xrc,mix --messages 2)
add_scale_test(default_study full)
add_scale_test(sparse_4096 full --growth --nodes 4,64 --patterns halo,random ${defaults})
add_scale_test(incast_4096 full --nodes 64 --patterns incast ${defaults})
add_scale_test(all_to_all_1024 full --nodes 16 --patterns all-to-all --messages 1 ${defaults})
