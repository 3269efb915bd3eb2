target_sources(carat PRIVATE bench.cpp measure.cpp replay.cpp report.cpp)
