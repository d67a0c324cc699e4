from .page import render_summary_html as render_summary_html
from .page import write_report as write_report
from .terminal import print_summary as print_summary
