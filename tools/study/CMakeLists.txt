# `trunkline plan` and `trunkline study`, the study's worker, and the template of its report.

add_library(trunkline_study STATIC job.cpp json.cpp measurement.cpp pattern.cpp plan.cpp prediction.cpp)
target_link_libraries(trunkline_study PUBLIC trunkline_srq fmt::fmt nlohmann_json::nlohmann_json)

add_library(trunkline_study_commands OBJECT
    job_options.cpp plan_command.cpp report.cpp results.cpp study_command.cpp worker_process.cpp)
target_link_libraries(trunkline_study_commands PUBLIC trunkline_study)
target_link_libraries(trunkline_tool PRIVATE trunkline_study_commands)

# Handling JSON needs no speed, and builds several times faster without the optimiser.
target_compile_options(trunkline_study_commands PRIVATE -O0)
set_source_files_properties(json.cpp worker/main.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(trunkline_study_worker
    worker/block.cpp worker/exchange.cpp worker/gauges.cpp worker/launched_run.cpp worker/main.cpp
    worker/pretend_run.cpp)
target_include_directories(trunkline_study_worker PRIVATE ${PROJECT_SOURCE_DIR}/softdev/include)
target_link_libraries(trunkline_study_worker PRIVATE trunkline_study trunkline_tool_support)
set_target_properties(trunkline_study_worker PROPERTIES
    OUTPUT_NAME study-worker
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${TRUNKLINE_PRIVATE_DIR}
    INSTALL_RPATH "$ORIGIN/..")
add_dependencies(trunkline_tool trunkline_study_worker)

find_file(TRUNKLINE_CHART_JS NAMES chart.min.js PATHS /usr/share/javascript/chart.js
          DOC "Chart.js 3, which a study's report embeds")
if(TRUNKLINE_CHART_JS)
    file(READ ${TRUNKLINE_CHART_JS} chart_js)
else()
    message(STATUS "A study's report will have tables but no plots: Chart.js was not found")
endif()
file(READ report.js report_js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.js)
set(template ${PROJECT_BINARY_DIR}/${TRUNKLINE_PRIVATE_DIR}/study-report.html)
configure_file(report.html ${template} @ONLY)

install(TARGETS trunkline_study_worker RUNTIME DESTINATION ${TRUNKLINE_PRIVATE_DIR})
install(FILES ${template} DESTINATION ${TRUNKLINE_PRIVATE_DIR})
