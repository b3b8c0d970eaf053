# The verbs conformance cases, for `trunkline selftest` and the tests.
set(cases datagram_cases.cpp event_cases.cpp failure_cases.cpp limit_cases.cpp state_cases.cpp
          transfer_cases.cpp xrc_cases.cpp)
add_library(trunkline_conformance STATIC checks.cpp conformance.cpp side.cpp ${cases})
target_link_libraries(trunkline_conformance PUBLIC trunkline_verbs)

# The cases only wait for the device, and build several times faster without the optimiser.
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O0)
