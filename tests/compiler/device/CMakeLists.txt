whet_test(device_compiler
  SOURCES kernels_test.cc patterns_test.cc placement_test.cc ../codegen/random_layouts.cc
          ../codegen/random_workloads.cc ../graph/random_network.cc ../graph/run_partition.cc
          ../ir/random_programs.cc
  USES whet_artifact whet_graph whet_judge)

find_program(WHET_PTXAS ptxas HINTS /usr/local/cuda/bin)
add_dependencies(device_compiler_test stand_in_cuda)
set_property(SOURCE kernels_test.cc PROPERTY COMPILE_DEFINITIONS WHET_PTXAS="${WHET_PTXAS}"
  WHET_STAND_IN_CUDA="$<TARGET_FILE:stand_in_cuda>")
