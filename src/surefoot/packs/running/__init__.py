"""`pack run`: a journalled run of an installed pack, within what it and its operator allow."""
