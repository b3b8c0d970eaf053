add_executable(guest_tests process_test.cpp neighbours_test.cpp memcheck_test.cpp)
target_link_libraries(guest_tests PRIVATE test_support GTest::gmock GTest::gtest_main)

# A sanitizer opens descriptors of its own, and fails where there are none to be had.
add_test(NAME guest COMMAND guest_tests --gtest_filter=-*Memcheck*:Long*)
set_tests_properties(guest PROPERTIES TIMEOUT 600 LABELS release-only)

add_test(NAME guest.long COMMAND guest_tests --gtest_filter=Long*)
set_tests_properties(guest.long PROPERTIES TIMEOUT 600 LABELS "full;release-only"
    FAIL_REGULAR_EXPRESSION "Running 0 tests")

add_test(NAME guest.mlx5 COMMAND guest_tests --gtest_filter=Over/Guest.*/xrc)
set_tests_properties(guest.mlx5 PROPERTIES TIMEOUT 600 ENVIRONMENT TRUNKLINE_SOFTDEV=driver=mlx5
                                           LABELS release-only FAIL_REGULAR_EXPRESSION "Running 0 tests")

find_program(VALGRIND valgrind)
function(add_memcheck_test link labels)
    add_test(NAME guest.memcheck.${link}
             COMMAND ${VALGRIND} -q --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite
                     --show-leak-kinds=definite --fair-sched=yes
                     $<TARGET_FILE:guest_tests> --gtest_filter=Over/Memcheck.*/${link})
    # Valgrind's own warnings begin with two dashes and a process id.
    set_tests_properties(guest.memcheck.${link} PROPERTIES
        TIMEOUT 600 LABELS "${labels}" FAIL_REGULAR_EXPRESSION "Running 0 tests;SKIPPED;--[0-9]+--")
endfunction()
if(VALGRIND)
    add_memcheck_test(shm "release-only")
    foreach(link xrc rc ud tcp)
        add_memcheck_test(${link} "release-only;full")
    endforeach()
endif()
