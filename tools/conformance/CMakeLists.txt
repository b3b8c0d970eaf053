# The verbs conformance cases, for `trunkline selftest` and the tests. They need only libibverbs.
pkg_check_modules(CONFORMANCE_IBVERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs)

add_library(trunkline_conformance STATIC
    checks.cpp conformance.cpp datagram_cases.cpp event_cases.cpp failure_cases.cpp limit_cases.cpp side.cpp
    state_cases.cpp transfer_cases.cpp xrc_cases.cpp)
target_include_directories(trunkline_conformance PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trunkline_conformance PUBLIC PkgConfig::CONFORMANCE_IBVERBS)

# They spend their time waiting for the device, and build several times faster without the optimiser.
target_compile_options(trunkline_conformance PRIVATE -O0)
