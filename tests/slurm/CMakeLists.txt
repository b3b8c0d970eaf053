if(NOT TARGET trunkline_tool OR NOT TARGET mca_pml_trunkline)
    return()
endif()

add_test(NAME slurm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_slurm $<TARGET_FILE:trunkline_tool>
         $<TARGET_FILE:mpi_all_to_all> $<TARGET_FILE:ring_c>)
set_tests_properties(slurm PROPERTIES TIMEOUT 600 LABELS "full;release-only" SKIP_RETURN_CODE 77)
