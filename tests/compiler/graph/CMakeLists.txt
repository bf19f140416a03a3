whet_test(graph
  SOURCES partition_test.cc passes_test.cc plan_test.cc random_graph.cc run_partition.cc
  USES whet_graph)
