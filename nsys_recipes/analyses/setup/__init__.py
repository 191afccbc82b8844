"""How is the job set up? Its framework, precision, overlap and so on, read from its trace."""
