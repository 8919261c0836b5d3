# Each is built and tested if its language is installed, and nngrad was built without a sanitizer,
# whose run-time library would have to be loaded first.
if(CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  return()
endif()

include(CheckLanguage)
foreach(language CXX Fortran)
  if(NOT CMAKE_${language}_COMPILER) # look again, since it may have been installed by now
    unset(CMAKE_${language}_COMPILER CACHE)
  endif()
endforeach()

check_language(CXX)
nn_optional_part(c++-example CMAKE_CXX_COMPILER g++)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(background background.cpp)
  target_compile_features(background PRIVATE cxx_std_17)
  target_link_libraries(background PRIVATE nngrad Threads::Threads)
  nn_test(example_cpp cpu background)
endif()

check_language(Fortran)
nn_optional_part(fortran-example CMAKE_Fortran_COMPILER gfortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  add_executable(surrogate surrogate.f90)
  target_link_libraries(surrogate PRIVATE nngrad)
  # As in a debug build. The library must not set these traps off.
  target_compile_options(surrogate PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-std=f2018 -ffpe-trap=invalid,zero,overflow>)
  nn_test(example_fortran cpu surrogate)
endif()

find_program(PYTHON python3)
if(PYTHON)
  nn_test(example_python cpu ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/xor.py $<TARGET_FILE:nngrad>)
endif()
