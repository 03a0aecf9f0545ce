"""HSCL (Wang et al., ECCV 2022, arXiv 2207.11789): a detector that is trained, apart from the streaming core."""
