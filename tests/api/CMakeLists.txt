file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(api_tests ${sources} failing_allocations.cpp)
target_link_libraries(api_tests PRIVATE test_support trunkline_core rapidcheck GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

function(add_api_test name filter labels)
    add_test(NAME api.${name} COMMAND api_tests --gtest_filter=${filter})
    set_tests_properties(api.${name} PROPERTIES TIMEOUT 900 LABELS "${labels}"
                                                FAIL_REGULAR_EXPRESSION "Running 0 tests"
                                                ENVIRONMENT "RC_PARAMS=seed=1 max_success=25 noshrink=1")
endfunction()

add_api_test(without_links "-Over/*:Long*:Churn.*" "")
add_api_test(churn "Churn.*" "")
add_api_test(long "Long*:-LongSoak.*" "full;release-only")
# Each seed has a watchdog of its own.
add_api_test(long_soak "LongSoak.*" "full;release-only")
set_tests_properties(api.long_soak PROPERTIES TIMEOUT 3600)
add_api_test(long_out_of_memory "Over/LongOutOfMemory.*" full)
set_tests_properties(api.long_out_of_memory PROPERTIES TIMEOUT 3600)
foreach(link shm xrc rc ud tcp)
    add_api_test(semantics.${link} "Over/Semantics.*/${link}:Over/Handlers.*/${link}" "")
    add_api_test(flow.${link} "Over/Flow.*/${link}" "")
    add_api_test(one_sided.${link} "Over/OneSided.*/${link}:Over/Allocated.*/${link}" "")
    add_api_test(guests.${link} "Over/Guests.*/${link}" "")
    add_api_test(wide.${link} "Over/Wide.*/${link}" long-sanitized)
    add_api_test(event_loop.${link} "Over/EventLoop.*/${link}" threads)
    add_api_test(model.${link} "Over/Model.*/${link}" "")
    add_api_test(threads.${link} "Over/Threads.*/${link}" threads)
    add_api_test(out_of_memory.${link} "Over/OutOfMemory.*/${link}" "")
    add_api_test(long_flow.${link} "Over/LongFlow.*/${link}" "full;release-only")
    add_api_test(huge.${link} "Over/Huge.*/${link}" "full;release-only")
    set_tests_properties(api.huge.${link} PROPERTIES RUN_SERIAL ON)
endforeach()

# One host has no adapter.
add_api_test(mixed "Over/Model.*/mixed:Over/OneSided.*/mixed:Over/Allocated.*/mixed" "")
add_api_test(long_mixed "Over/*/mixed-Over/Model.*:Over/OneSided.*:Over/Allocated.*:Over/Huge.*:Over/Long*" full)
