# The sources of each folder are compiled as one. Most of a file's time goes to the headers and templates that its
# neighbours use too, so this takes a third of the time. Names that are private to a file must differ within its folder.
set_target_properties(cleave_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
  # An operator's folder has only two such files.
  if(folder MATCHES "^operators/")
    continue()
  endif()
  string(MAKE_C_IDENTIFIER ${folder} group)
  # PyTorch's vocabulary has the same names as the common one, so the files that borrow it go together.
  file(STRINGS ${source} borrowed REGEX "^using aten::")
  if(borrowed)
    string(APPEND group _aten)
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
