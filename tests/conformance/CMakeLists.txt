add_executable(run_conformance run_conformance.cpp)
target_link_libraries(run_conformance PRIVATE trunkline_conformance)
add_dependencies(run_conformance trunkline_softdev_run)

function(add_softdev_conformance name settings skips)
    add_test(NAME conformance.${name} COMMAND trunkline_softdev_run $<TARGET_FILE:run_conformance> --skips ${skips})
    set_tests_properties(conformance.${name} PROPERTIES ENVIRONMENT TRUNKLINE_SOFTDEV=${settings} TIMEOUT 300 ${ARGN})
endfunction()

set(xrc_cases 16)
add_softdev_conformance(default "" 0)
add_softdev_conformance(roce profile=roce 0)
add_softdev_conformance(small profile=small 0)
add_softdev_conformance(no_inline profile=no-inline 1)
add_softdev_conformance(clamped_inline profile=clamped-inline 0)
add_softdev_conformance(no_xrc profile=no-xrc ${xrc_cases} LABELS full)
add_softdev_conformance(no_open_qp profile=no-open-qp 6 LABELS full)
foreach(profile open-first infiniband port-down two-adapters)
    string(REPLACE - _ name ${profile})
    add_softdev_conformance(${name} profile=${profile} 0 LABELS full)
endforeach()
add_softdev_conformance(at_once late=0 0 LABELS full)

# Through libmlx5. docs/software-adapter.md gives the source of each difference.
function(add_mlx5_conformance name keys)
    set(differences limit.full_receive_queues event.none_for_old_completions ${ARGN})
    list(TRANSFORM differences PREPEND "--differs;")
    add_test(NAME conformance.${name}
             COMMAND trunkline_softdev_run $<TARGET_FILE:run_conformance> --skips 0 ${differences})
    set_tests_properties(conformance.${name} PROPERTIES ENVIRONMENT TRUNKLINE_SOFTDEV=driver=mlx5,${keys} TIMEOUT 300)
endfunction()

add_mlx5_conformance(mlx5 "")
add_mlx5_conformance(mlx5.roce profile=roce)
add_mlx5_conformance(mlx5.by_write ioctl=0 xrc.sender_has_no_receive_side)

# The cases must be able to fail.
add_test(NAME conformance.sees_corruption COMMAND trunkline_softdev_run $<TARGET_FILE:run_conformance> --only rc.sends)
set_tests_properties(conformance.sees_corruption PROPERTIES
    ENVIRONMENT TRUNKLINE_SOFTDEV=corrupt=1 PASS_REGULAR_EXPRESSION "FAIL +rc.sends: byte 0 of 1 is wrong" TIMEOUT 60)

# docs/software-adapter.md gives the source of each difference.
set(rxe_differences
    limit.only_polling_frees_slots limit.cq_overrun failure.message_too_long_statuses failure.access_error_event
    failure.bad_local_key failure.bad_receive_key event.srq_limit_at_depth event.destroy_discards_completions
    ud.longer_than_mtu ud.no_room_for_header)
list(TRANSFORM rxe_differences PREPEND "--differs;")
add_test(NAME conformance.rxe
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/rig --device rxe --timeout 600 --
                 $<TARGET_FILE:run_conformance> --device rxe0 --skips ${xrc_cases} ${rxe_differences})
set_tests_properties(conformance.rxe PROPERTIES LABELS rig TIMEOUT 900 PROCESSORS 2)
