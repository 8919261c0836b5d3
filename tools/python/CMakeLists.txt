# The Python package. With PYTHONPATH=BUILD/python, it is imported from a build tree.
nn_optional_part("the Python package" Python3_Development.Module_FOUND python3-dev)
if(NOT Python3_Development.Module_FOUND)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/nngrad)
file(MAKE_DIRECTORY ${package})
file(GLOB modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/nngrad CONFIGURE_DEPENDS nngrad/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/nngrad/${module} ${package}/${module} SYMBOLIC)
endforeach()

nn_generate_binding(python ${CMAKE_CURRENT_BINARY_DIR}/tables.c ${package}/raw.pyi)
file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(nngrad-python MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/tables.c)
target_include_directories(nngrad-python PRIVATE extension)
target_link_libraries(nngrad-python PRIVATE ${bound_libraries} Python3::Module Threads::Threads)
set_target_properties(nngrad-python PROPERTIES
  OUTPUT_NAME raw PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(nngrad-python PROPERTIES INTERPRETER ${Python3_EXECUTABLE})
