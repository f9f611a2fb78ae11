from .screening.rules import Problem as Problem
from .screening.rules import check_file as check_file
from .screening.rules import check_questions as check_questions
