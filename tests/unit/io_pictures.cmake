add_dependencies(${test} nntrain nnrun nngrad-cpu)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
target_link_libraries(${test} PRIVATE PkgConfig::ZLIB)
