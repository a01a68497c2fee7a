# Runs at installation: copies the libraries that ours need beside them, with their licences. They already look for
# each other in their own folder. The C and C++ runtimes are never bundled, since a process can have only one of each.
cmake_minimum_required(VERSION 3.25...4.5)

if(BUILT)
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${BUILT} RESOLVED_DEPENDENCIES_VAR libraries DIRECTORIES ${DEPS}/lib
       PRE_EXCLUDE_REGEXES "^(ld-linux|lib(cleave|stdc\\+\\+|gcc_s|c|m|dl|rt|pthread)\\.so)")
endif()
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/cleave RENAME ${name})
endforeach()

file(GLOB records ${DEPS}/conda-meta/*.json)
list(FILTER records EXCLUDE REGEX "/(_openmp|ccache|gtest|libgcc|libgomp|libhiredis|libstdcxx|xxhash|zstd)[^/]*$")
foreach(record IN LISTS records)
  cmake_path(GET record STEM LAST_ONLY package)
  set(licences ${DEPS}/../pkgs/${package}/info/licenses)
  if(EXISTS ${licences})
    file(INSTALL ${licences}/ DESTINATION ${CMAKE_INSTALL_PREFIX}/licences/${package})
  endif()
endforeach()
