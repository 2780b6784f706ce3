"""One module per family of scores. Each public function is defined here by its formula."""
