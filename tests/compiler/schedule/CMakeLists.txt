whet_test(schedule SOURCES lower_test.cc space_test.cc USES whet_schedule)
