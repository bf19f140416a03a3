whet_test(schedule SOURCES implementation_test.cc lower_test.cc minimal_filter_test.cc space_test.cc USES whet_schedule)
