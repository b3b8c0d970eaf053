find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
add_test(NAME tree COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py)
set_tests_properties(tree PROPERTIES TIMEOUT 60 LABELS release-only)
