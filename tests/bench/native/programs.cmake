add_library(bench_machine MODULE EXCLUDE_FROM_ALL native/fma_loop.c native/hide_features.c)
target_compile_definitions(bench_machine PRIVATE _GNU_SOURCE)
target_compile_options(bench_machine PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(bench_machine PRIVATE pthread)

add_executable(search_duel EXCLUDE_FROM_ALL native/search_duel.cc)
target_link_libraries(search_duel PRIVATE whet_measure whet_tuner)

add_executable(fallbacks EXCLUDE_FROM_ALL native/fallbacks.cc)
target_link_libraries(fallbacks PRIVATE whet_cli_run whet_codegen)

set_target_properties(bench_machine search_duel fallbacks PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
