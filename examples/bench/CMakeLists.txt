target_sources(carat PRIVATE bench.cpp measure.cpp report.cpp)
