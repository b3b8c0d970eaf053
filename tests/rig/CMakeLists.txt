# The timeouts leave room to fetch the kernel on first use.
foreach(case one_guest failures two_guests siw)
    add_test(NAME rig.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_rig ${case})
    set_tests_properties(rig.${case} PROPERTIES LABELS rig TIMEOUT 900 PROCESSORS 2)
endforeach()
set_property(TEST rig.two_guests rig.siw APPEND PROPERTY LABELS full)
