find_package(OpenSSL REQUIRED COMPONENTS Crypto)

whet_library(graph
  SOURCES absorb_views.cc alternatives.cc analysis.cc canonical.cc coalesce.cc concatenation.cc
          cover.cc deduplicate.cc defer_scales.cc describe.cc dispatch.cc edit.cc
          find_alternatives.cc fold_indices.cc fold_scales.cc fragments.cc fuse.cc graph_plan.cc
          group.cc hoist_constants.cc images.cc in_place.cc inline.cc layout.cc layout_choices.cc losers.cc near_match.cc
          optimize.cc plan.cc pool_first.cc simplify.cc split_loops.cc split_reductions.cc
          tuning_points.cc value_ranges.cc
  USES whet_backends whet_ir whet_schedule PRIVATE OpenSSL::Crypto)

whet_library(stored SOURCES find_schedules.cc stored.cc USES whet_graph whet_proto PCH grpc)
