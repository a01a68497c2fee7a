# cleave._core. Only a wheel's build compiles it; elsewhere the target is there for clang-tidy.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} QUIET)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT SKBUILD AND (NOT Python_Development.Module_FOUND OR NOT nanobind_ROOT))
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

# With nanobind's backend in a package of its own, one build serves every Python.
nanobind_add_module(_core BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS python/module.cc)
target_include_directories(_core PRIVATE cli)
target_link_libraries(_core PRIVATE cleave_commands)
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
else()
  set_target_properties(_core PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
