whet_library(graph
  SOURCES absorb_views.cc analysis.cc canonical.cc coalesce.cc deduplicate.cc defer_scales.cc
          describe.cc dispatch.cc edit.cc fold_indices.cc fold_scales.cc fuse.cc group.cc
          hoist_constants.cc inline.cc layout.cc near_match.cc partition.cc plan.cc pool_first.cc
          simplify.cc split_loops.cc split_reductions.cc tuning_points.cc value_ranges.cc
  USES whet_backends whet_ir whet_schedule)
