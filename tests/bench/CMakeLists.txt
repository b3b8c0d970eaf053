find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

if(TARGET mpi_turns AND TARGET mca_pml_trunkline)
    foreach(link shm xrc)
        add_test(NAME bench.instructions.${link}
                 COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/instructions ${link} --check
                         --build ${PROJECT_BINARY_DIR})
        set_tests_properties(bench.instructions.${link} PROPERTIES
            LABELS release-only TIMEOUT 600 SKIP_RETURN_CODE 77 PROCESSORS 2)
    endforeach()
endif()
