whet_test(graph
  SOURCES compiled_cover_test.cc cover_test.cc graph_plan_test.cc partition_test.cc passes_test.cc
          plan_test.cc random_graph.cc random_network.cc run_partition.cc
  USES whet_artifact whet_graph)
