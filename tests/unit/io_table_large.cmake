pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)
target_link_libraries(${test} PRIVATE PkgConfig::ZIP)
