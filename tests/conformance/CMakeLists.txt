# nnconform, and the plugin through which it watches the plugin under test.
file(GLOB sources CONFIGURE_DEPENDS proxy/*.c)
add_library(nnconform-proxy SHARED ${sources})
target_include_directories(nnconform-proxy PUBLIC . ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(nnconform-proxy PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS nnconform-proxy)

file(GLOB sources CONFIGURE_DEPENDS main.c contract/*.c harness/*.c ops/*.c plans/*.c)
add_executable(nnconform ${sources})
target_link_libraries(nnconform PRIVATE nngrad nnconform-proxy PkgConfig::CMOCKA m ${CMAKE_DL_LIBS})
nn_install_tool(nnconform)

# The rows of the tables of cases leave out what they do not need.
target_compile_options(nnconform-proxy PUBLIC -Wno-missing-field-initializers)
