# Whole endpoints on the software adapter. The trunks' tests share the binary, and so its helpers.
add_executable(link_tests traffic.cpp budgets_test.cpp connections_test.cpp recovery_test.cpp sizing_test.cpp
                          trouble_test.cpp ../xrc/node_file_test.cpp ../xrc/trunks_test.cpp)
target_link_libraries(link_tests PRIVATE test_support trunkline_xrc GTest::gtest_main)

function(add_link_test name filter)
    add_test(NAME links.${name} COMMAND link_tests --gtest_filter=${filter})
    set_tests_properties(links.${name} PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "Running 0 tests" ${ARGN})
endfunction()

add_link_test(connections "Over/Connections.*:Over/Strangers.*:LinkChoice.*")
add_link_test(trunks "Trunks.*:NodeFiles.*")
add_link_test(budgets "Over/Budgets.*:IncomingBudget.*")
add_link_test(pools "Over/Pools.*:Sizing.*")
add_link_test(recovery "Over/Recovery.*")
foreach(links xrc rc ud xrc_ud)
    add_link_test(trouble.${links} "Over/Trouble.*/${links}")
endforeach()
add_link_test(trouble.rc_ud "Over/Trouble.*/rc_ud" LABELS full)
add_link_test(soak "*.BreaksLossAndEvictions*:*.EveryRoundOf*" LABELS full ENVIRONMENT SOAK_SEEDS=300 TIMEOUT 3600)
