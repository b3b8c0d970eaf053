# Through the system's libibverbs and libmlx5, on the software adapter's ConnectX. The conformance suite and
# outside programs on it are with their kind.
pkg_check_modules(MLX5 REQUIRED IMPORTED_TARGET libmlx5)

add_executable(mlx5_tests cqe_reader_test.cpp direct_test.cpp kernel_test.cpp opened_target_test.cpp
                          wqe_writer_test.cpp ../softdev/support.cpp)
target_link_libraries(mlx5_tests PRIVATE trunkline_softdev trunkline_conformance PkgConfig::MLX5 GTest::gmock
                                         GTest::gtest_main)
add_test(NAME mlx5.front_end COMMAND mlx5_tests)
set_tests_properties(mlx5.front_end PROPERTIES TIMEOUT 300)

# add_mlx5_suite(NAME PROGRAM FILTER KEYS LABELS): KEYS are further ones of TRUNKLINE_SOFTDEV.
function(add_mlx5_suite name program filter keys labels)
    add_test(NAME mlx5.${name} COMMAND ${program} --gtest_filter=${filter})
    set_tests_properties(mlx5.${name} PROPERTIES
        TIMEOUT 1800 LABELS "${labels}" FAIL_REGULAR_EXPRESSION "Running 0 tests"
        ENVIRONMENT "TRUNKLINE_SOFTDEV=driver=mlx5,${keys};RC_PARAMS=seed=1 max_success=25 noshrink=1")
endfunction()

# The same through libmlx5's own data path. The others take the direct one, where the processor allows it.
function(add_plain_mlx5_suite name)
    add_mlx5_suite(${name} ${ARGV1} ${ARGV2} "${ARGV3}" "${ARGV4}")
    set_property(TEST mlx5.${name} APPEND PROPERTY ENVIRONMENT TRUNKLINE_MLX5_DIRECT=off)
endfunction()

set(breaking break_qp=0.001)
foreach(link xrc rc ud)
    set(messages "Over/Semantics.*/${link}:Over/Handlers.*/${link}")
    set(quick "${messages}:Over/OneSided.*/${link}:Over/Threads.*/${link}")
    set(rest "Over/Flow.*/${link}:Over/Model.*/${link}")
    add_mlx5_suite(api.${link} api_tests ${quick} "" "")
    add_mlx5_suite(api.${link}.rest api_tests ${rest} "" full)
    add_mlx5_suite(api.${link}.breaking api_tests ${quick}:${rest} ${breaking} full)
    add_plain_mlx5_suite(plain.${link} api_tests ${messages} "" "")
    add_plain_mlx5_suite(plain.${link}.breaking api_tests ${quick}:${rest} ${breaking} full)
endforeach()
add_mlx5_suite(api.xrc.roce_by_write api_tests "Over/Semantics.*/xrc:Over/Handlers.*/xrc"
    profile=roce,ioctl=0,${breaking} "")
add_mlx5_suite(api.without_links api_tests "-Over/*:Long*" "" full)
add_mlx5_suite(trunks link_tests "Trunks.*" "" "")
add_mlx5_suite(links link_tests "-Trunks.*:NodeFiles.*:Over/PeerMemory.*:Sizing.*" "" "full;release-only")

add_mlx5_suite(soak api_tests "LongSoak.*" "" "full;release-only")
set_property(TEST mlx5.soak APPEND PROPERTY ENVIRONMENT SOAK_SEEDS=1+200)

add_test(NAME mlx5.newest_rdma_core COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_newest_rdma_core ${PROJECT_BINARY_DIR})
set_tests_properties(mlx5.newest_rdma_core PROPERTIES LABELS "outside;full" TIMEOUT 1800 SKIP_RETURN_CODE 77
                                                      PROCESSORS 2)
