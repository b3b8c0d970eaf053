# The suites of whole endpoints again, under each profile of the software adapter. Left out are the tests that
# never reach an adapter or that predict the default one, and those that need what the profile's device lacks.
set(elsewhere "*/shm:Long*:*/LongFlow.*:*/Huge.*:NodeFiles.*:Over/PeerMemory.*:Sizing.*")
string(JOIN : without_xrc
    "*/xrc*:Trunks.*:Stalls.*:IncomingBudget.*:Memlock.*:LinkChoice.*"
    "Soak.*:Joining.ByHand*:Pieces.LongOnesGoByRdma")

function(add_profile_tests profile left_out)
    foreach(suite api link)
        add_test(NAME profiles.${profile}.${suite} COMMAND ${suite}_tests --gtest_filter=-${elsewhere}:${left_out})
        set_tests_properties(profiles.${profile}.${suite} PROPERTIES
            LABELS "full;release-only" TIMEOUT 1800
            ENVIRONMENT "TRUNKLINE_SOFTDEV=profile=${profile};RC_PARAMS=seed=1 max_success=25 noshrink=1")
    endforeach()
endfunction()

add_profile_tests(no-xrc "${without_xrc}")
add_profile_tests(no-open-qp "${without_xrc}")
foreach(profile open-first roce infiniband port-down two-adapters two-fabrics limited-first)
    add_profile_tests(${profile} "")
endforeach()

# Its send queues are too shallow to signal rarely, and an RC pool starts at its greatest depth.
add_profile_tests(small "*.ShortMessagesCostOneRequest*:*.StartSmallAndGrow*/rc")
