find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

if(TARGET mpi_turns AND TARGET mca_pml_trunkline)
    foreach(link shm xrc mlx5)
        add_test(NAME bench.instructions.${link}
                 COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/instructions ${link} --check
                         --build ${PROJECT_BINARY_DIR})
        set_tests_properties(bench.instructions.${link} PROPERTIES
            LABELS release-only TIMEOUT 600 SKIP_RETURN_CODE 77 PROCESSORS 2)
    endforeach()
endif()

# These judge no time. They show that the benchmarks still run.
if(TARGET trunkline_bench AND TARGET trunkline_tool)
    add_test(NAME bench.cases
             COMMAND trunkline_tool softdev -- $<TARGET_FILE:trunkline_bench> --benchmark_min_time=0.001
                     "--benchmark_filter=-262144|poll/xrc|burst:16")
    set_tests_properties(bench.cases PROPERTIES
        LABELS "full;release-only" TIMEOUT 600 ENVIRONMENT TRUNKLINE_SOFTDEV=late=0
        PASS_REGULAR_EXPRESSION "registration_cache_hit/cached:512" FAIL_REGULAR_EXPRESSION "ERROR OCCURRED")
endif()
if(TARGET mca_pml_trunkline)
    add_test(NAME bench.compare
             COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/compare headline wide vector --rounds 1
                     --ours "$<TARGET_FILE:trunkline_tool> mpirun")
    add_test(NAME bench.compare.tcp
             COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/compare --tcp latency-8 stream-1M --rounds 1
                     --ours "$<TARGET_FILE:trunkline_tool> mpirun")
    set_tests_properties(bench.compare bench.compare.tcp PROPERTIES
        LABELS "full;release-only" TIMEOUT 600 PROCESSORS 2)
    set_tests_properties(bench.compare.tcp PROPERTIES SKIP_REGULAR_EXPRESSION "unshare: .*not permitted")
endif()
if(TARGET mca_pml_trunkline AND TARGET trunkline_tool)
    add_test(NAME bench.network
             COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/network --build ${PROJECT_BINARY_DIR}
                     --sizes 8,64K --patterns pingpong,stream,bistream,put,get,atomic)
    set_tests_properties(bench.network PROPERTIES LABELS "full;release-only" TIMEOUT 900 PROCESSORS 2)
endif()
