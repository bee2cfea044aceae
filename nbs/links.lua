-- The manual's links are written for the repository, where the notebooks are in nbs/.
function Link(link)
  link.target = link.target:gsub("^nbs/", ""):gsub("^%.%./nbs/", "../")
  return link
end
